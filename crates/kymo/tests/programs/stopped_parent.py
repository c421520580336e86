"""Runs COMMAND on a terminal, with a program that stops itself while its child records."""

import os
import pty
import signal
import sys
import time
from pathlib import Path

# The child has a session of its own, and begins once the job has been seen to stop.
PROGRAM = """
setsid sh -c 'until [ -e seen ]; do sleep 0.01; done; ./fib 28; touch over' &
kill -{stop} $$
wait
"""


def play(stop: str, command: list[str]) -> int:
    job = os.fork()
    if job == 0:
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        os.execvp(command[0], [*command, "sh", "-c", PROGRAM.format(stop=stop)])
    if not os.WIFSTOPPED(os.waitpid(job, os.WUNTRACED)[1]):
        return 1
    Path("seen").touch()
    while not Path("over").exists():
        time.sleep(0.01)
    os.killpg(job, signal.SIGCONT)
    return os.waitstatus_to_exitcode(os.waitpid(job, 0)[1])


shell, _terminal = pty.fork()
if shell == 0:
    signal.alarm(60)
    sys.exit(play(sys.argv[1], sys.argv[2:]))
sys.exit(os.waitstatus_to_exitcode(os.waitpid(shell, 0)[1]))
