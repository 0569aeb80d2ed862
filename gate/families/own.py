"""A user's own command."""

from gate.families.family import Configured, Family, Setting


def _configure(setting: Setting) -> Configured:
    workload, shape = setting.workload, setting.workload.shape
    command = (*workload.command, *setting.variant.args)
    if not workload.image:
        # The command runs in a copy of its folder, which has other neighbours.
        command = tuple(
            str((workload.folder / word).resolve())
            if word.startswith("../") and (workload.folder / word).is_file()
            else word
            for word in command
        )
    return Configured(
        command,
        workload.steps,
        sequence=shape.sequence if shape else None,
        flops_per_token=shape.flops_per_token() if shape else None,
    )


FAMILY = Family(_configure)
