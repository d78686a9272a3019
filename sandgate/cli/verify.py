"""`sandgate verify`."""

import sys
from pathlib import Path

import click

from sandgate.base import folders
from sandgate.base.errors import SandgateError
from sandgate.base.text import printable
from sandgate.cli import output


@click.command()
@click.argument("receipt", required=False, type=click.Path(path_type=Path))
@click.option("--no-seal", is_flag=True, help="For another machine's receipt: check only format and streams.")
@click.option("--schema", is_flag=True, help="Print the JSON Schema of receipts.")
@output.json_option
def verify(receipt: Path | None, no_seal: bool, schema: bool, as_json: bool) -> None:
    """Check that a receipt and its streams are as Sandgate wrote them."""
    from sandgate.receipts import checking

    if schema:
        output.print_json(checking.schema())
        return
    if receipt is None:
        raise click.UsageError("name a receipt, as written by `sandbox_exec --result-file`")
    try:
        fields = checking.verify(folders.current(), receipt, sealed=not no_seal)
    except SandgateError as error:
        if not as_json:
            raise SandgateError(f"{receipt} does not verify: {error}") from None
        output.print_json({"valid": False, "error": str(error)})
        sys.exit(1)
    if as_json:
        output.print_json({"valid": True, "sealed": not no_seal, "receipt": fields})
    else:
        finding = "is consistent (seal not checked)" if no_seal else "is valid"
        click.echo(
            f"{printable(str(receipt))} {finding}: {fields['state']}, exit code {fields['exit_code']}."
        )
