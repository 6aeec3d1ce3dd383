import contextlib
import io
import traceback


def run(source: str) -> str:
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            exec(compile(source, "<code>", "exec"), {"__name__": "__main__"})
        except BaseException:  # raising would fail the statement, and lose the output
            traceback.print_exc()
    return printed.getvalue()
