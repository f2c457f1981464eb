"""The `keys add`, `keys list` and `keys revoke` commands."""

from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

from vidmod.cli.commands import CommandSet, SectionedGroup
from vidmod.cli.parameters import DEFAULT_DATA_DIRECTORY, DataDirectory
from vidmod.cli.terminal import print_message

if TYPE_CHECKING:
    from vidmod.serve.keys import Role

app = CommandSet(
    "Commands",
    cls=SectionedGroup,
    description="Manage the service's API keys, even while it runs.",
    no_args_is_help=True,
)

KeyName = Annotated[
    str, Argument(metavar="NAME", description="The program or person that uses the key.")
]


@app.register("add", "keys add kim --role reviewer")
def add_key(
    name: KeyName,
    role: Annotated[
        str, Option(metavar="submitter|reviewer|admin", description="The key's permissions.")
    ] = "submitter",
    data: DataDirectory = DEFAULT_DATA_DIRECTORY,
) -> None:
    """Create a key and print it. Only its hash is stored."""
    from vidmod.serve.keys import KeyStore

    print(KeyStore(data).add_key(name, cast("Role", role)))
    print_message(f"added {name} ({role}) to {data}; the key cannot be shown again")


@app.register("list", "keys list --data /srv/vidmod")
def list_keys(data: DataDirectory = DEFAULT_DATA_DIRECTORY) -> None:
    """Print each key's name, role and dates."""
    from vidmod.serve.keys import KeyStore

    if not (keys := KeyStore(data).list_keys()):
        print_message(f"{data} has no keys")
    for key in keys:
        revoked = f"  revoked {key.revoked:%Y-%m-%d}" if key.revoked else ""
        print(f"{key.name:20} {key.role:10} added {key.created:%Y-%m-%d}{revoked}")


@app.register("revoke", "keys revoke kim")
def revoke_key(name: KeyName, data: DataDirectory = DEFAULT_DATA_DIRECTORY) -> None:
    """Refuse a key's requests and release its claims. A new key of that name inherits its jobs."""
    from vidmod.serve.keys import KeyStore

    KeyStore(data).revoke_key(name)
    print_message(f"revoked {name}")
