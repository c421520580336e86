"""stopped_parent KILL COMMAND...: runs COMMAND on a terminal, with a program that is stopped by
`kill KILL` while its child records. It prints how often the job has stopped."""

import os
import pty
import signal
import sys
import time
from pathlib import Path

# The child has a session of its own, and begins once the job has been seen to stop.
PROGRAM = """
env | grep -q KYMO_PROXY && exit 3
rm -f apart seen over
echo $PPID > recorder
setsid sh -c 'touch apart; until [ -e seen ]; do sleep 0.01; done; ./fib 28; touch over' &
until [ -e apart ]; do sleep 0.01; done
kill {kill}
wait
"""


def play(kill: str, command: list[str]) -> int:
    job = os.fork()
    if job == 0:
        os.setpgid(0, 0)
        for stop in (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
            signal.signal(stop, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        os.execvp(command[0], [*command, "sh", "-c", PROGRAM.format(kill=kill)])
    stops, faults = 0, 0
    while os.WIFSTOPPED(status := os.waitpid(job, os.WUNTRACED)[1]):
        Path("seen").touch()
        while not Path("over").exists():
            time.sleep(0.01)
        # The recorder must run on, right behind the one proxy.
        recorder = Path(f"/proc/{int(Path('recorder').read_text())}/status").read_text()
        faults += "(stopped)" in recorder or f"PPid:\t{job}\n" not in recorder
        stops += 1
        os.killpg(job, signal.SIGCONT)
    print(stops, file=report, flush=True)
    return faults or os.waitstatus_to_exitcode(status)


report = os.fdopen(os.dup(1), "w")
shell, _terminal = pty.fork()
if shell == 0:
    signal.alarm(60)
    sys.exit(play(sys.argv[1], sys.argv[2:]))
sys.exit(os.waitstatus_to_exitcode(os.waitpid(shell, 0)[1]))
