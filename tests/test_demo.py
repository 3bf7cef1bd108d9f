import os
import re
import signal
import subprocess
import sys
from urllib.parse import urljoin

import requests

from tests.support.processes import ROOT


def test_the_demo_prints_what_arrived_and_serves_the_admin(tmp_path):
    command = [sys.executable, "manage.py", "demo", "--serve", "--port", "0"]
    environment = {**os.environ, "SHOP_DATABASE": str(tmp_path / "shop.sqlite3")}
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            printed = ""
            while "password" not in printed and (line := demo.stdout.readline()):
                printed += line
            assert re.findall(r"(\d) +(\d)  ([a-z].*)", printed) == [
                ("2", "1", "sent, 1 repeat held back"),
                ("1", "0", "nothing"),
                ("1", "1", "sent on attempt 2"),
                ("2", "1", "unknown, 1 repeat held back"),
                ("1", "1", "sent, delivered"),
                ("2", "1", "sent, 1 repeat held back"),
            ]
            url, password = re.search(r"(http\S+)\n.*password (\S+)", printed).groups()
            with requests.Session() as browser:
                browser.trust_env = False
                login = browser.get(url)
                form = {"username": "admin", "password": password}
                form["csrfmiddlewaretoken"] = browser.cookies["csrftoken"]
                assert browser.post(login.url, form).url == url
                assert "Order 1004 is confirmed" in browser.get(urljoin(url, "../email/")).text
        finally:
            demo.send_signal(signal.SIGTERM)
