import itertools
import multiprocessing
import os
import sys


def run_and_die(work, changes):
    """In a child, which dies, as a kill would, once it has made so many changes to the file system.

    It returns whether the child died before the work ended.
    """

    def child():
        made = itertools.count()

        def count(event, arguments):
            writes = event == "open" and "w" in str(arguments[1])
            if (writes or event in ("os.rename", "os.remove", "os.rmdir")) and next(made) == changes:
                os._exit(9)

        sys.addaudithook(count)
        work()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode in (0, 9)
    return process.exitcode == 9
