"""Analyses data through MCP, as an agent would. A host tool fetches rows that the code cannot reach.

python mcp_analysis.py
"""

import asyncio
import os
import tempfile
from pathlib import Path

from mcp import Client, StdioServerParameters

SALES = "north,120\nsouth,80\nnorth,180\n"
# This belongs in your own config.toml. A real tool might be psql, or a cloud provider's command.
CONFIG = """
[host.tools.sales]
description = "One region's sales, as CSV"
argv = ["grep", "^{region},", "SALES_FILE"]
parameters.region = { choices = ["north", "south"] }
budget = 10
"""
STEPS = [
    "import csv, statistics\nrows = list(csv.reader(call_tool('sales', region='north').splitlines()))",
    "statistics.mean(int(amount) for _, amount in rows)",
    "call_tool('sales', region='.*')",
]


async def main(root: Path) -> None:
    for name in ("project", "sandgate"):
        (root / name).mkdir()
    (root / "sales.csv").write_text(SALES)
    (root / "sandgate/config.toml").write_text(CONFIG.replace("SALES_FILE", str(root / "sales.csv")))
    server = StdioServerParameters(
        command="sandgate",
        args=["mcp", "--workspace", str(root / "project")],
        env={**os.environ, "XDG_CONFIG_HOME": str(root)},
    )
    async with Client(server) as client:
        for code in STEPS:
            result = (await client.call_tool("sandbox_run_code", {"code": code})).structured_content
            if output := result["stdout"] + result["stderr"]:
                print(output.splitlines()[-1])
        await client.call_tool("sandbox_reset", {})


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(Path(folder)))
