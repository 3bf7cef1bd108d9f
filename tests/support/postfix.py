"""A real Postfix of the test's own, on loopback. It has no SMTP client, so no mail can leave."""

import email
import email.policy
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.processes import wait_until
from tests.support.redis import free_port

BOUNCING_DOMAIN = "bounce.example.com"
"""Mail for it is accepted, and then returned to its sender with a report."""
_MASTER = "/usr/lib/postfix/sbin/master"
_DAEMONS = """\
127.0.0.1:{port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
error unix - - n - - error
retry unix - - n - - error
virtual unix - n n - - virtual
anvil unix - - n - 1 anvil
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
"""


class Postfix:
    """A context manager; keyword arguments go into main.cf. Skips the test where it cannot run.

    It takes mail for example.com into one folder, and relays for nobody.
    """

    def __init__(self, **settings):
        self.host, self.port = "127.0.0.1", free_port()
        self._settings = settings

    def __enter__(self):
        if not os.path.exists(_MASTER) or os.geteuid():
            pytest.skip("needs Postfix, and root")
        # Not pytest's directory, which Postfix's own user may not enter.
        self._root = Path(tempfile.mkdtemp(prefix="postfix-"))
        self._root.chmod(0o755)
        self._configure()
        subprocess.run(["/usr/sbin/postfix", "-c", self._root / "etc", "check"], check=True)
        self._process = subprocess.Popen([_MASTER, "-c", self._root / "etc", "-s"])
        wait_until(self._started)
        return self

    def __exit__(self, *exc_info):
        self._process.terminate()  # It ends its daemons.
        self._process.wait()
        shutil.rmtree(self._root, ignore_errors=True)

    @property
    def log(self):
        return (self._root / "log").read_text()

    def delivered(self, count):
        """Wait for so many copies, one for each recipient, whom `Delivered-To` names."""
        folder = self._root / "mail/inbox/new"
        wait_until(lambda: len(list(folder.glob("*"))) >= count and not self._queued())
        return [
            email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
            for path in sorted(folder.glob("*"))
        ]

    def _queued(self):
        return [*self._root.glob("queue/incoming/*"), *self._root.glob("queue/active/*")]

    def _started(self):
        assert self._process.poll() is None, self.log
        return "daemon started" in self.log

    def _configure(self):
        root, nobody = self._root, pwd.getpwnam("nobody")
        for name in ("etc", "queue", "mail"):
            (root / name).mkdir()
        (root / "log").touch()
        os.chown(root / "mail", nobody.pw_uid, nobody.pw_gid)
        settings = {
            "compatibility_level": "3.6",
            "queue_directory": root / "queue",
            "data_directory": root / "data",
            "maillog_file": root / "log",
            "maillog_file_prefixes": root,
            "myhostname": "mail.example.com",
            "inet_interfaces": "127.0.0.1",
            "inet_protocols": "ipv4",
            "mydestination": "",
            "mynetworks": "",
            "alias_maps": "",
            "smtpd_peername_lookup": "no",
            "smtpd_relay_restrictions": "reject_unauth_destination",
            "smtpd_reject_unlisted_recipient": "no",
            "smtpd_error_sleep_time": 0,
            "in_flow_delay": 0,
            "default_transport": "error:5.4.4 This server delivers nowhere",
            "transport_maps": f"inline:{{ {{{BOUNCING_DOMAIN} = error:5.1.1 No such user}} }}",
            "virtual_mailbox_domains": f"example.com {BOUNCING_DOMAIN}",
            "virtual_mailbox_base": root / "mail",
            "virtual_mailbox_maps": "static:inbox/",
            "virtual_uid_maps": f"static:{nobody.pw_uid}",
            "virtual_gid_maps": f"static:{nobody.pw_gid}",
            **self._settings,
        }
        main = "".join(f"{name} = {value}\n" for name, value in settings.items())
        (root / "etc/main.cf").write_text(main)
        (root / "etc/master.cf").write_text(_DAEMONS.format(port=self.port))
        # Postfix waits for files that were only just written to settle.
        for path in (root / "etc").iterdir():
            os.utime(path, (0, 0))
