"""Plays a shell's part on a terminal of its own, and prints what it sees of the job COMMAND."""

import os
import pty
import signal
import sys
import time
from pathlib import Path

# It stops only itself when told, as Node and editors do at Ctrl-Z, or it ignores that key.
PROGRAM = """
import os, signal, sys
def stop(*_):
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    os.kill(os.getpid(), getattr(signal, sys.argv[1]))
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.signal(signal.SIGTSTP, signal.SIG_IGN if sys.argv[1] == "ignore" else stop)
print(os.getpid(), flush=True)
for line in sys.stdin:
    if line == "stop\\n":
        stop()
    print("running", flush=True)
"""


def describe(status: int) -> str:
    if os.WIFSTOPPED(status):
        return f"stopped-by-{signal.Signals(os.WSTOPSIG(status)).name}"
    if os.WIFSIGNALED(status):
        return f"killed-by-{signal.Signals(os.WTERMSIG(status)).name}"
    return f"exit-{os.WEXITSTATUS(status)}"


def play(command: list[str], stop: str, continued: str) -> list[str]:
    (orders_out, orders), (answers, answers_in) = os.pipe(), os.pipe()
    job = os.fork()
    if job == 0:
        os.setpgid(0, 0)
        os.dup2(orders_out, 0)
        os.dup2(answers_in, 1)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        words = [*command, sys.executable, "-c", PROGRAM, stop]
        os.execvp(words[0], words)
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(job, signal.SIGKILL))
    signal.alarm(20)
    os.close(answers_in)
    lines = os.fdopen(answers)
    program, seen = int(lines.readline()), []
    if stop == "ignore":
        os.killpg(job, signal.SIGTSTP)
        os.write(orders, b"go\n")
    else:
        os.write(orders, b"stop\n")
        seen.append(describe(os.waitpid(job, os.WUNTRACED)[1]))
        os.kill({"group": -job, "leader": job, "program": program}[continued], signal.SIGCONT)
    seen.append(lines.readline().strip())
    while stop != "ignore" and "(stopped)" in Path(f"/proc/{job}/status").read_text():
        time.sleep(0.01)
    os.killpg(job, signal.SIGINT)
    seen.append(describe(os.waitpid(job, os.WUNTRACED)[1]))
    return seen


def main() -> None:
    report = os.fdopen(os.dup(1), "w")
    shell, _terminal = pty.fork()
    if shell != 0:
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(shell, 0)[1]))
    for stop, continued in [
        ("SIGTSTP", "group"),
        ("SIGTSTP", "leader"),
        ("SIGSTOP", "program"),
        ("ignore", ""),
    ]:
        print(*play(sys.argv[1:], stop, continued), file=report, flush=True)


main()
