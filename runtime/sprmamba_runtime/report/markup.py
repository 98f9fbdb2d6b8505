"""What the pages share. Every function takes plain text, unless an argument is called `html`."""

import hashlib
from base64 import b64encode
from collections.abc import Iterable
from html import escape
from importlib.resources import files

from sprmamba_runtime import __version__
from sprmamba_runtime._util.files import printable
from sprmamba_runtime.results.summary import Model


def text(value: object) -> str:
    return escape(printable(value))


def phase_name(label: str, colours: dict[str, str]) -> str:
    return f'<i class="swatch" style="background:{colours[label]}"></i>{text(label)}'


def table(name: str, head_html: Iterable[str], rows_html: Iterable[str]) -> str:
    head = "".join(f'<th scope="col">{cell}</th>' for cell in head_html)
    body = "\n".join(rows_html)
    return f'<table id="{name}"><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table>'


def cells(*html: str) -> str:
    return "".join(f"<td>{cell}</td>" for cell in html)


def page(title: str, model: Model, warnings: Iterable[str], html: str, script_name: str) -> str:
    """A whole document. Its policy lets it run only our script and load nothing but video."""
    style, script = (_resource(name) for name in ("style.css", script_name))
    script_hash = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'unsafe-inline'; "
        "img-src data:; media-src 'self' file: blob:; base-uri 'none'; form-action 'none'"
    )
    notices = "".join(f'<p class="notice">{text(line)}</p>' for line in (*model.notices, *warnings))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{text(title)}</title>
<style>{style}</style>
<h1>{text(title)}</h1>
{notices}
{html}
<footer>The phases are a model's predictions, unsmoothed. Research software, not a medical device.
SPRMamba {__version__}, model {text(model.identity[:12])}.</footer>
<script>{script}</script>
</html>
"""


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
