import shutil

import pytest

from edgebean.data.dataset import load_dataset
from edgebean.data.folders import scan
from edgebean.errors import InputError

PLAIN = "path,label\nimages/a.jpg,rouillé\nimages/b c.JPG,healthy\n"
EXPECTED = [("images/a.jpg", "rouillé"), ("images/b c.JPG", "healthy")]


@pytest.fixture
def read(tmp_path):
    for name in ("images/a.jpg", "images/b c.JPG", "day1/x.jpg", "day2/x.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def read(content, name="sheet.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return scan(tmp_path / name).photos

    return read


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(PLAIN, id="plain"),
        pytest.param(PLAIN.replace("\n", "\r\n").encode("utf-8-sig"), id="Excel UTF-8"),
        pytest.param(PLAIN.replace(",", ";").replace("/", "\\").encode("utf-8-sig"), id="Excel in France"),
        pytest.param(PLAIN.replace(",", "\t").encode("utf-16"), id="Excel Unicode text"),
        pytest.param(PLAIN.replace("\n", "\r").replace("é", "e\u0301"), id="Mac"),
        pytest.param("sep=;\nSurvey, 2024;;\n;;\n" + PLAIN.replace(",", " ; ").replace("\n", ";\n;;\n"), id="title"),
        pytest.param(PLAIN.replace(" ", "\xa0").replace("healthy", '"healthy\n"'), id="pasted"),
        pytest.param(PLAIN.partition("\n")[2], id="no header"),
        pytest.param("Maladie,Fichier\nrouillé,a.jpg\nhealthy,b c.jpg", id="other words"),
        pytest.param(',File Name,Class,Notes\n0,a.jpg,rouillé,"a, b"\n1,b c.JPG,healthy,', id="pandas"),
        pytest.param("image_id,healthy,rouillé\na,0,1\nb c,1,0", id="Kaggle"),
        pytest.param("filename, healthy, rouillé\na.jpg, 0, 1\nb c.JPG, 1, 0", id="Roboflow"),
        pytest.param(
            '"annotator","choice","id","image"\n1,"rouillé",1,"/data/upload/3/0a1b2c3d-a.jpg"\n'
            '1,"healthy",2,"/data/local-files/?d=images/b%20c.JPG"',
            id="Label Studio",
        ),
        pytest.param(PLAIN.replace("images/", "C:\\Users\\me\\images\\"), id="another machine"),
    ],
)
def test_each_way_of_saving_gives_the_same_photos(read, tmp_path, content):
    assert [(photo.path, photo.label) for photo in read(content)] == [(tmp_path / a, b) for a, b in EXPECTED]


def test_accents_in_a_code_page_are_not_guessed(read):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read(PLAIN.encode("cp1252"))


def test_splits_come_from_a_column_the_files_name_or_the_paths(read):
    assert [photo.split for photo in read("path,label,Set\na.jpg,x,TRAIN\nb c,y,validation\na,z,")] == [
        "train",
        "val",
        None,
    ]
    assert {photo.split for photo in read(PLAIN, "test.csv")} == {"test"}
    assert [photo.split for photo in read("path,label\nvalid/a.jpg,x")] == ["val"]


def test_photos_of_one_name_are_told_apart_by_their_folders(read, tmp_path):
    assert read("path,label\n/mnt/old/day2/x.jpg,rust")[0].path == tmp_path / "day2/x.jpg"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\nx.jpg,rust", "line 2.*could be .*day1.* or .*day2"),
        ("path,label\na.jpg,rust, late", "line 2 has more cells"),
        ("path,label\n,rust", "line 2 names no photo"),
        ("path,plot,grade\na.jpg,north,high", "not clear which of plot, grade"),
        ("path,rust,scab\na.jpg,1,1", "several labels: rust, scab"),
        ("path,label,split\na.jpg,rust,holdout", '"holdout" is not a split'),
        ("path,split\na.jpg,train", "no column of labels"),
        ("", "no columns"),
        (b"PK\x03\x04\x00\x81\x00", "not UTF-8"),
    ],
)
def test_what_is_unclear_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_csv_alone_in_a_folder_or_in_a_zip_gives_the_data_set_of_its_class_folders(new_leaves, tmp_path):
    (tmp_path / "set/images").mkdir(parents=True)
    lines = ["file,label", "images/gone.jpg,rust"]
    for number, photo in enumerate(new_leaves.glob("*/*.jpg")):
        shutil.copy(photo, tmp_path / f"set/images/{number}.jpg")
        lines.append(f"{number}.jpg,{photo.parent.name}")
    (tmp_path / "set/labels.csv").write_text("\n".join(lines))
    expected = load_dataset([new_leaves], 64, 0).summary().fingerprint
    shutil.make_archive(tmp_path / "set", "zip", tmp_path, "set")
    for root in ("set/labels.csv", "set", "set.zip"):
        assert load_dataset([tmp_path / root], 64, 0, skip_unreadable=True).summary().fingerprint == expected
    with pytest.raises(InputError, match=r"gone\.jpg: No such file"):
        load_dataset([tmp_path / "set"], 64, 0)
