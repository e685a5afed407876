"""Makes timeline.png from a simulated session: `python docs/timeline.py`.

It needs Chromium, and the dependency group `docs`.
"""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import trio
from PIL import Image

from turnfold import RetryPolicy, Target, open_session, replay
from turnfold.testing import Call, Drop, Error, Say, SimulatedProvider, Tokens

PICTURE = Path(__file__).with_suffix(".png")


async def refund(order: int) -> str:
    """Refund an order."""
    await trio.sleep(0.3)
    return "Refunded 42.00 EUR to the card ending in 4417."


async def converse(store: str, url: str, spare_url: str) -> None:
    """Runs a turn that loses its socket after the tool has run, and then its provider."""
    async with open_session(
        "order-1017",
        model="gpt-5.4",
        url=url,
        proxy=False,
        tools=[refund],
        store=store,
        retry=RetryPolicy(delays=(0.2,)),
        fallbacks=[Target(model="claude-opus-5", url=spare_url, proxy=False)],
    ) as session:
        await session.send("Order 1017 came broken. Please refund it.")


def main() -> None:
    """Records the session, and takes a screenshot of its page at the tool's result."""
    answer = Say("Your refund of 42.00 EUR is on its way to your card.")
    no_quota = Error("insufficient_quota", message="You exceeded your current quota.")
    script = [Call("refund", {"order": 1017}), Drop("text"), no_quota, answer]
    with (
        TemporaryDirectory() as folder,
        SimulatedProvider(script, faults=[Tokens(input=2150, output=24)], pace=0.03) as own,
        SimulatedProvider([answer], faults=[Tokens(input=2310, output=19)], pace=0.03) as spare,
    ):
        trio.run(converse, folder, own.url, spare.url_for("anthropic"))
        log = list(replay.read_log(folder, "order-1017"))
        [result] = (entry for entry in replay.timeline(log) if entry.kind == "result")
        page = Path(folder, "page.html")
        page.write_text(replay.to_html(log, "order-1017"), "utf-8")
        flags = ["--headless", "--disable-background-networking", "--hide-scrollbars"]
        flags += [
            "--window-size=1360,1310",
            "--disable-lcd-text",
            f"--user-data-dir={folder}/profile",
        ]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        url = f"{page.as_uri()}#{result.seq}"
        subprocess.run(["chromium", *flags, f"--screenshot={PICTURE}", url], check=True)
    Image.open(PICTURE).quantize(256, Image.Quantize.MAXCOVERAGE).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
