"""The accounts that share a GATE_HOME."""

import getpass


def current_account() -> str:
    return getpass.getuser()
