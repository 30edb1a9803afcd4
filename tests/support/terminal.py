"""The netsum command as a user runs it, in a folder of its own."""

import os
import subprocess
import sys
import textwrap

from support import forks


class Terminal:
    """Runs the command as a user would, in a scratch folder and with a registry of its own."""

    def __init__(self, folder, forked=False):
        """forked has the commands that are waited for skip their imports."""
        self.folder, self._forked = folder, forked
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name == "NETSUM_CFLAGS" or not name.startswith(("NETSUM_", "OMP_"))
        }
        self.env["NETSUM_RUNTIME_DIR"] = str(folder / "registry")
        self.started = []

    def start(self, *args, **env):
        return self.spawn([sys.executable, "-m", "netsum_cli", *args], **env)

    def spawn(self, command, **env):
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def __call__(self, *args, status=0, **env):
        if self._forked and forks.can_run(self.env | env):
            done = forks.run(args, self.folder, self.env | env)
        else:
            process = self.start(*args, **env)
            stdout, stderr = process.communicate(timeout=120)
            done = subprocess.CompletedProcess(args, process.returncode, stdout, stderr)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def up(self, *args):
        process = self.start("up", *args)
        name, _, address = process.stdout.readline().strip().partition("=")
        assert name == "NETSUM_CONTROLLER", process.stderr.read()
        return process, address

    def script(self, text):
        path = self.folder / f"script {len(list(self.folder.glob('*.py')))}.py"
        path.write_text(textwrap.dedent(text))
        return path

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()
            process.stdout.close()
            process.stderr.close()
