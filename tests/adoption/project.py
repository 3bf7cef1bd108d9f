"""A new Django project outside the checkout, set up as the README says."""

import os
import subprocess
import textwrap

from tests.support.documents import code_blocks

ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("DJANGO_SETTINGS_MODULE", "PYTHONPATH", "VIRTUAL_ENV")
}


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Project:
    def __init__(self, python, root, smtp):
        self.python, self.root = python, root
        run(python, "-m", "django", "startproject", "mysite", root)
        with_email_backend, with_mailers, _ = code_blocks("README.md")
        if "MAILERS" in (root / "mysite/settings.py").read_text():
            self.add("mysite/settings.py", with_mailers.replace("25", str(smtp.port)))
        else:
            self.add("mysite/settings.py", f"{with_email_backend}EMAIL_PORT = {smtp.port}")

    def add(self, path, code):
        (self.root / path).parent.mkdir(exist_ok=True)
        with (self.root / path).open("a") as file:
            print(f"\n{textwrap.dedent(code)}", file=file)

    def manage(self, *arguments):
        return run(self.python, "manage.py", *arguments, cwd=self.root)

    def shell(self, code):
        return self.manage("shell", "--no-imports", "-c", textwrap.dedent(code)).strip()
