"""Becomes the `.pyz`'s `__main__.py`.

Python exits 1 on an uncaught error, which monitors read as a bad host. So this file catches
everything, and keeps to syntax that any Python 3 can parse.
"""

import os
import sys

_COULD_NOT_TELL = {"npd": 2, "nagios": 3, "prolog": 0}


def run() -> int:
    words = " ".join(sys.argv[1:]).replace("=", " ").split()
    monitor = dict(zip(words, words[1:])).get("--exit-codes", "")
    on_trouble = _COULD_NOT_TELL.get(monitor)
    try:
        if sys.version_info[:2] < (3, 9):  # noqa: UP036
            raise RuntimeError("this needs Python 3.9 or later")
        from hostbench import head_start

        with head_start.probing(words):
            from hostbench.standalone import main

            return main(sys.argv[1:], on_trouble)
    except (Exception, KeyboardInterrupt) as error:
        sys.stderr.write("hostbench: could not check: " + repr(error) + "\n")
        if words[:1] == ["admit"] and "--fail-open" in words:
            return 0
        return 3 if on_trouble is None else on_trouble


if __name__ == "__main__":
    status = run()
    sys.stderr.flush()
    os._exit(status)  # Flushing a closed standard output at exit would change the status.
