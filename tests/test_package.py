"""The wheel is whole."""

import subprocess
import sys
import zipfile

from support.calls import tally
from support.manual import ROOT
from support.repositories import script


def test_the_wheels_own_files_serve_a_card(process, tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", ROOT]
    subprocess.run(build, check=True, capture_output=True)  # by way of the source archive
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    start = f"import sayso.cli as cli; assert '{tmp_path}' in cli.__file__; cli.main()"
    process.command = script(tmp_path / "sayso", f'exec "{sys.executable}" -c "{start}" "$@"')
    process.env["PYTHONPATH"] = str(tmp_path / "site")

    chat = process.start().chat()
    run = process.send(chat, tally("a"))
    process.card(run)
    assert "The assistant wants to run" in process.request("GET", f"/conversations/{chat}").text
    assert process.request("GET", "/static/vendor/htmx.min.js").is_success
    process.answer(run)
    assert process.statuses(run) == ["succeeded"]
