import shutil
import zipfile
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from edgebean.data import duplicates, pixels
from edgebean.data.dataset import load_dataset
from edgebean.data.decode import read_photo
from edgebean.data.duplicates import near_duplicate_groups, still_views
from edgebean.data.folders import Photo, scan
from edgebean.data.groups import fair_test
from edgebean.data.splits import split_class
from edgebean.data.synthetic import draw_leaf
from edgebean.errors import InputError
from edgebean.runtime.preprocess import preprocess
from tests.drawing import draw_noise
from tests.helpers import slideshow


def load(*roots, seed=0, **options):
    return load_dataset(roots, 64, seed, **options)


def splits(dataset):
    return {photo.digest: photo.split for photo in dataset.photos}


@pytest.fixture
def presplit(new_leaves, tmp_path):
    for folder in new_leaves.glob("*/"):
        for number, photo in enumerate(sorted(folder.iterdir())):
            place = tmp_path / "wrapper" / (["Train"] * 6 + ["valid"] * 2 + ["testing"] * 2)[number] / folder.name
            place.mkdir(parents=True, exist_ok=True)
            shutil.copy(photo, place)
    return tmp_path / "wrapper"


def test_made_splits_are_stratified_and_follow_the_seed(leaves):
    dataset = load(leaves)
    assert dataset.summary().counts == {
        split: dict.fromkeys(dataset.labels, count) for split, count in (("train", 28), ("val", 6), ("test", 6))
    }
    assert splits(load(leaves)) == splits(dataset) != splits(load(leaves, seed=1))


def test_given_splits_are_kept_and_litter_is_not_data(presplit):
    for litter in ("Train/.ipynb_checkpoints/x.jpg", "Train/rust/._x.jpg", "__MACOSX/x.jpg", "Train/rust/Thumbs.db"):
        (presplit / litter).parent.mkdir(exist_ok=True)
        (presplit / litter).write_text("litter")
    (presplit / "Train/rust/loop").symlink_to(presplit / "Train/rust")
    found = Counter((photo.path.parts[-3], photo.split) for photo in load(presplit.parent).photos)
    assert found == {("Train", "train"): 18, ("valid", "val"): 6, ("testing", "test"): 6}


def test_a_missing_validation_split_comes_out_of_training(presplit):
    shutil.rmtree(presplit / "valid")
    found = Counter((photo.path.parts[-3], photo.split) for photo in load(presplit).photos)
    assert found == {("Train", "train"): 15, ("Train", "val"): 3, ("testing", "test"): 6}


def test_training_gives_up_its_copies_of_test_photos(presplit):
    first, second = sorted((presplit / "testing/rust").iterdir())
    shutil.copy(first, presplit / "Train/rust/copy.jpg")
    ImageOps.mirror(Image.open(second)).save(presplit / "Train/rust/mirrored.jpg")
    assert Counter(photo.split for photo in load(presplit).photos) == {"train": 18, "val": 6, "test": 6}


def test_a_photo_under_two_labels_is_left_out(own_leaves):
    photo = next((own_leaves / "rust").iterdir())
    shutil.copy(photo, own_leaves / "healthy/copy.jpg")
    assert len(load(own_leaves).photos) == 29


def variants_of(image):
    width, height = image.size
    yield ImageOps.mirror(image)
    yield image.transpose(Image.Transpose.ROTATE_90).resize((width * 3 // 4, height * 3 // 4))
    yield ImageEnhance.Brightness(image).enhance(0.85)
    yield image.crop((width // 40, height // 50, width, height))


def test_real_variants_are_grouped_and_real_leaves_are_not(real_data):
    originals = [Image.open(path) for path in sorted(real_data.glob("ibean/val/bean_rust/*"))[:25]]
    pictures = [preprocess(np.asarray(each), 112) for image in originals for each in (image, *variants_of(image))]
    groups = near_duplicate_groups(len(pictures), pictures.__getitem__)
    assert groups == [list(range(start, start + 5)) for start in range(0, 125, 5)]


def test_leaves_that_differ_in_their_spots_alone_stay_apart():
    random = np.random.default_rng(0)
    pictures = []
    for _ in range(20):
        picture = np.full((112, 112, 3), 150, np.uint8)
        cv2.ellipse(picture, (56, 56), (45, 30), 0, 0, 360, (60, 130, 50), -1)
        for spot in random.integers(35, 77, (4, 2)).tolist():
            cv2.circle(picture, spot, 3, (150, 70, 20), -1)
        pictures.append(picture)
    assert len(near_duplicate_groups(20, pictures.__getitem__)) == 20


@given(st.lists(st.integers(1, 30), min_size=3, max_size=40), st.integers(0, 99))
def test_groups_stay_whole_and_no_split_is_empty(sizes, seed):
    groups = [
        [Photo(Path(f"{number}/{index}"), "rust", None, f"{number}-{index}") for index in range(size)]
        for number, size in enumerate(sizes)
    ]
    photos = split_class(groups, ["val", "test"], {}, seed)
    assert len(photos) == sum(sizes)
    assert len({(photo.path.parent, photo.split) for photo in photos}) == len(sizes)
    assert {photo.split for photo in photos} == {"train", "val", "test"}


def test_earlier_photos_keep_their_splits_when_more_arrive(leaves, new_leaves):
    earlier = splits(load(leaves))
    later = splits(load(leaves, new_leaves, seed=5, earlier=earlier))
    assert earlier.items() < later.items()


def test_each_photo_is_decoded_once_and_cached_as_predict_sees_it(own_leaves, monkeypatch):
    load(own_leaves)
    monkeypatch.setattr(pixels, "read_photo", lambda path: pytest.fail(f"{path} was decoded again"))
    dataset = load(own_leaves)
    for photo in dataset.photos:
        assert (dataset.pixels.input(photo) == preprocess(read_photo(photo.path), 64)).all()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "Train/mildew").mkdir(), '"mildew" has no photos'),
        (lambda root: (root / "valid/rust").rename(root / "valid/Rust "), '"Rust ". The closest is "rust"'),
        (lambda root: shutil.rmtree(root / "valid/rust"), 'lacks the class "rust"'),
        (lambda root: (root / "Train/rust/page.jpg").write_text("<html>"), r"page\.jpg: it is not a photo"),
        (lambda root: shutil.copytree(root / "Train/rust", root / "extra"), "beside them photos in extra"),
        (lambda root: (root / "Train/rust/gone.jpg").symlink_to("nowhere"), r"gone\.jpg: No such file"),
    ],
)
def test_bad_data_is_named(presplit, spoil, message):
    spoil(presplit)
    with pytest.raises(InputError, match=message):
        load(presplit)


def test_fine_tuning_needs_every_class_of_the_model(new_leaves):
    with pytest.raises(InputError, match='"mildew" has no usable photo'):
        load(new_leaves, labels=["angular_spot", "healthy", "mildew", "rust"])


def test_one_class_spelt_twice_is_refused_but_accents_merge(own_leaves, leaves, tmp_path):
    (own_leaves / "rust").rename(own_leaves / "rouille\u0301")
    shutil.copytree(leaves / "rust", tmp_path / "more/rouill\u00e9")
    assert load(own_leaves, tmp_path / "more").labels == ["angular_spot", "healthy", "rouill\u00e9"]
    shutil.copytree(leaves / "angular_spot", own_leaves / "Angular Spot")
    with pytest.raises(InputError, match="spelt twice"):
        load(own_leaves)


def test_unrelated_photos_are_the_last_class_and_keep_or_get_splits(presplit, own_leaves, tmp_path):
    draw_noise(tmp_path / "flat", 20)
    for split, count in ("train", 5), ("val", 2), ("test", 4):
        draw_noise(tmp_path / "split" / split, count)
    (own_leaves / "rust").rename(own_leaves / "wilt")
    for data, folder, counts in (presplit, "flat", [14, 3, 3]), (own_leaves, "split", [5, 2, 4]):
        dataset = load(data, unrelated=tmp_path / folder)
        assert dataset.labels[3:] == ["unrelated"]
        assert [each["unrelated"] for each in dataset.summary().counts.values()] == counts
        assert all(len(each) == 4 for each in dataset.summary().counts.values())
    with pytest.raises(InputError, match="--unrelated"):
        load(own_leaves, labels=dataset.labels)


def test_unlabelled_frames_join_unless_they_are_like_a_held_out_photo(presplit, leaves, tmp_path):
    draw_noise(tmp_path / "field", 3)
    shutil.copy(next((presplit / "testing/rust").iterdir()), tmp_path / "field/copy.jpg")
    ImageOps.mirror(Image.open(next((presplit / "valid/rust").iterdir()))).save(tmp_path / "field/mirrored.jpg")
    slideshow(presplit / "testing/healthy", tmp_path / "field/leak.mp4")
    dataset = load(presplit, unlabelled=[tmp_path / "field", slideshow(leaves / "rust", tmp_path / "walk.mp4")])
    sources = Counter(frame.path.name.partition("#")[0] for frame in dataset.unlabelled)
    assert sources == {"0.png": 1, "1.png": 1, "2.png": 1, "walk.mp4": 16}
    assert dataset.pixels.inputs(dataset.unlabelled).shape == (19, 64, 64, 3)
    smaller = pixels.PixelCache(32)
    smaller.add(dataset.unlabelled)
    assert smaller.inputs(dataset.unlabelled).shape == (19, 32, 32, 3)
    assert {dataset.splits_by_key()[frame.digest] for frame in dataset.unlabelled} == {"train"}
    assert dataset.summary().fingerprint != load(presplit).summary().fingerprint


def test_nested_wrappers_sub_folders_and_links_hold_the_same_data(presplit, tmp_path):
    expected = splits(load(presplit))
    (presplit / "Train/rust").rename(tmp_path / "elsewhere")
    (presplit / "Train/rust").mkdir()
    (presplit / "Train/rust/plot 1").symlink_to(tmp_path / "elsewhere")
    (presplit / "valid").rename(tmp_path / "validation")
    (presplit / "validation").mkdir()
    (tmp_path / "validation").rename(presplit / "validation/validation")
    (tmp_path / "download/beans").mkdir(parents=True)
    presplit.rename(tmp_path / "download/beans/beans")
    assert splits(load(tmp_path / "download")) == expected


def test_classes_match_by_name_when_the_test_split_lacks_one(presplit):
    numbers = {"angular_spot": "1", "healthy": "2", "rust": "10"}
    for folder in list(presplit.glob("*/*")):
        folder.rename(folder.with_name(numbers[folder.name]))
    shutil.rmtree(presplit / "testing/1")
    dataset = load(presplit)
    test = dataset.split("test")
    assert Counter(photo.label for photo in test) == {"2": 2, "10": 2}
    assert [dataset.labels[number] for number in dataset.classes_of(test)] == [photo.path.parent.name for photo in test]


@pytest.mark.parametrize("seed", range(4))
def test_a_photo_saved_again_under_another_label_never_crosses_a_split(own_leaves, seed, caplog):
    for number, photo in enumerate(sorted((own_leaves / "rust").iterdir())[:5]):
        ImageOps.mirror(Image.open(photo)).save(own_leaves / f"healthy/{photo.name}-again.jpg", quality=70 + number)
    sides = {photo.path.name: photo.split for photo in load(own_leaves, seed=seed).photos if photo.label == "rust"}
    again = [photo for photo in load(own_leaves, seed=seed).photos if "again" in photo.path.name]
    assert again
    assert all(sides.get(photo.path.name.removesuffix("-again.jpg"), photo.split) == photo.split for photo in again)
    assert "under two labels" in caplog.text


def draw_burst(folder, count, seed):
    """One leaf from a hand that shifts by up to 5% and turns by up to 3 degrees."""
    random = np.random.default_rng(seed)
    leaf = draw_leaf("rust", random, 200)
    for number in range(count):
        warp = cv2.getRotationMatrix2D((100, 100), random.uniform(-3, 3), 1.2)
        warp[:, 2] += random.uniform(-10, 10, 2)
        Image.fromarray(cv2.warpAffine(leaf, warp, (200, 200))).save(folder / f"burst{seed}_{number}.jpg")


def test_a_burst_stays_on_one_side_and_counts_once_in_a_figure(presplit):
    draw_burst(presplit / "testing/rust", 12, seed=1)
    for photo in sorted(presplit.glob("testing/rust/burst*"))[:4]:
        photo.rename(presplit / "Train/rust" / photo.name)
    draw_burst(presplit / "Train/rust", 5, seed=2)
    dataset = load(presplit)
    bursts = Counter((photo.path.name[:6], photo.split) for photo in dataset.photos if "burst" in photo.path.name)
    assert bursts == {("burst1", "test"): 1, ("burst2", "train"): 5}
    assert list(dataset.twins.values()) == ["test"] * 11

    everything = dataset.pixels.add(scan(presplit).photos)
    fair = fair_test(everything, dataset.pixels, lambda photo: photo.path.name == "burst2_0.jpg")
    assert Counter(photo.path.name[:6] for photo in fair) == {"synthe": 30, "burst1": 1}


def test_a_hundred_classes_of_five_photos_and_one_fifty_times_as_large(tmp_path):
    for number in range(100):
        draw_noise(tmp_path / str(number), 5 if number else 250)
    counts = load_dataset([tmp_path], 16, 0).summary().counts
    for split, small, large in ("train", 3, 174), ("val", 1, 38), ("test", 1, 38):
        assert counts[split] == {str(number): small if number else large for number in range(100)}


def test_the_search_finds_copies_in_every_turn_when_it_looks_in_a_few_cells_only(monkeypatch):
    monkeypatch.setattr(duplicates, "PHOTOS_IN_CELL", 8)
    monkeypatch.setattr(duplicates, "PHOTOS_AT_ONCE", 50)
    noise = np.random.default_rng(0).integers(0, 256, (300, 12, 12, 3), np.uint8)
    pictures = [cv2.resize(each, (64, 64)) for each in noise]
    pictures += [np.rot90(pictures[turn][:, :: 1 if turn < 4 else -1], turn).copy() for turn in range(8)]
    groups = near_duplicate_groups(len(pictures), pictures.__getitem__)
    assert [group for group in groups if len(group) > 1] == [[turn, 300 + turn] for turn in range(8)]


def test_a_zip_is_its_folder_even_after_its_unpacked_copy_loses_a_file(presplit, tmp_path):
    for folder in list(presplit.glob("*/rust")):
        folder.rename(folder.with_name("rouillé"))
    (presplit / "SYNTHETIC.txt").touch()
    archive = Path(shutil.make_archive(tmp_path / "data", "zip", tmp_path, "wrapper"))
    with zipfile.ZipFile(archive, "a") as more:
        more.writestr("__MACOSX/wrapper/Train/healthy/._x.jpg", "litter")
    dataset = load(archive)
    assert dataset.summary() == load(presplit).summary()
    dataset.photos[0].path.unlink()
    assert load(archive).summary() == dataset.summary()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("../escaped.jpg", b"x", "outside itself"),
        ("a\\..\\..\\escaped.jpg", b"x", "outside itself"),
        ("{tmp}/escaped.jpg", b"x", "outside itself"),
        ("labels.csv", b"path,label\n../../private.jpg,rust", "outside itself"),
        ("rust/zeros.jpg", bytes(1_000_000), "past the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_zip_stays_in_its_folder_and_within_its_size(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setenv("EDGEBEAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("edgebean.data.archives.ALWAYS_ALLOWED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name.format(tmp=tmp_path), content)
    with pytest.raises(InputError, match=message):
        scan(tmp_path / "data.zip")
    assert not list(tmp_path.rglob("escaped.jpg"))


def test_a_cut_off_zip_is_named(new_leaves, tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "data", "zip", new_leaves))
    archive.write_bytes(archive.read_bytes()[:-5000])
    with pytest.raises(InputError, match=r"data\.zip is damaged or cut off"):
        load(archive)


def test_a_slow_pan_stays_on_one_side_but_shows_many_scenes():
    row = cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 72, 3), np.uint8), (384, 64))

    def frame(index):
        return row[:, 4 * index : 4 * index + 64]

    assert len(near_duplicate_groups(80, frame)) == 1
    assert 5 <= len(list(still_views(80, frame))) <= 40
    assert list(still_views(0, frame)) == []
