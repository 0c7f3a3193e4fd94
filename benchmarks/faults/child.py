"""Runs one scenario on one pool, writes what it saw, and waits to be killed."""


async def main(scenario, peer):
    # Imported here: most peers import this module again in every worker that they start.
    import asyncio
    import json
    import os
    from pathlib import Path

    from .peers import PEERS
    from .scenarios import SCENARIOS
    from .work import LONGEST

    Path("seen.part").write_text(json.dumps(await SCENARIOS[scenario](PEERS[peer])))
    os.rename("seen.part", "seen")
    await asyncio.sleep(LONGEST)


if __name__ == "__main__":
    import asyncio
    import sys

    asyncio.run(main(*sys.argv[1:]))
