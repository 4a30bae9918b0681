"""Sets up a virtual environment in `.venv`, then runs an example, the tests, the checks or a benchmark."""

import argparse
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = Path(sysconfig.get_path("scripts", "venv", {"base": ENVIRONMENT}))

TASKS = {
    "example": (".", [["python", "examples/layer_norm.py"]]),
    "waves": (".[examples]", [["python", "examples/waves.py"]]),
    "gpt2": (".[examples]", [["python", "examples/gpt2.py"]]),
    "standardize": (".[examples]", [["python", "examples/standardize.py"]]),
    "test": (".[test]", [["pytest", "--numprocesses=auto"]]),
    "numpy": (".[test]", [["python", "-m", "tests.numpy_suite"]]),
    "check": (".[check]", [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]),
    "wheel": (".[check]", [["python", ".ci/check_install.py"]]),
    "endurance": (".[bench]", [["python", "-m", "benchmarks.endurance"]]),
    "bench": (".[bench]", [["python", "-m", "benchmarks"]]),
    "peers": (".[peers]", [["python", "-m", "benchmarks"]]),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="passed on to the task's last command")
    arguments = parser.parse_args()
    requirement, commands = TASKS[arguments.task]
    if not shutil.which("pip", path=PROGRAMS):
        venv.create(ENVIRONMENT, with_pip=True)
    install = ["python", "-m", "pip", "install", "--quiet", "--editable", requirement]
    for program, *words in [install, *commands[:-1], commands[-1] + arguments.options]:
        if status := subprocess.call([PROGRAMS / program, *words], cwd=ROOT):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
