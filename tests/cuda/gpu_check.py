"""make gpu-check: the machine, the values and the speed, in one file that holds no home folder or host name."""

import socket
import subprocess
import sys
import tempfile
from pathlib import Path

REPORT = Path("gpu-check.txt")
NO_GPU = "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'PyTorch finds no GPU to check.')"


def run(title, arguments, report):
    print(f"== {title}", flush=True), print(f"== {title}", file=report)
    command = [sys.executable, "-u", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            line = line.replace(str(Path.cwd()), ".").replace(str(Path.home()), "~")
            report.write(line.replace(socket.gethostname(), "HOST"))
    return process.returncode == 0


def main():
    with REPORT.open("w", encoding="utf-8") as report, tempfile.TemporaryDirectory() as scratch:
        benchmark = "task=benchmark", "task.contenders=[plain,ours,padded]", "task.rounds=1", "task.steps=30"
        steps = {
            "Machine": ["-m", "src.run", "task=check"],
            "GPU": ["-c", NO_GPU],
            "Values": ["-m", "pytest", "-q", "-m", "gpu", "-rPfEs", "--tb=short", f"--basetemp={scratch}/tests"],
            "Speed": ["-m", "src.run", *benchmark, "trainer.accelerator=gpu", f"run_dir={scratch}/benchmark"],
        }
        failed = []
        for title, arguments in steps.items():
            if "GPU" not in failed and not run(title, arguments, report):
                failed.append(title)
        verdict = f"Failed: {', '.join(failed)}." if failed else "All passed."
        print(verdict, file=report)
    print(f"{verdict} Please send us {REPORT}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
