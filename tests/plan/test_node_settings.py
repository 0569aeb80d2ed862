"""What a plan tells the nodes of the submitting shell and of the job's size."""


def plan(space, *arguments, **env):
    return space.gate("plan", "scripted", "--cluster", "lab", "--offline", *arguments, **env)


def test_pass_env_names_what_it_passes_and_leaves_the_gates_own_variables(space):
    wanted = ["HF_HO*", "HF_HUB_OFFLINE", "LD_LIBRARY_PATH"]
    space.site(clusters={"lab": {"extends": "mi355x", "pass_env": wanted}})
    space.workload(image="example.org/own:1")
    shell = {"HF_HOME": "/home/me", "HF_HUB_OFFLINE": "unshown", "LD_LIBRARY_PATH": "/lib"}
    command = plan(space, "--json", **shell).json["launches"][0]["command"]
    assert {"HF_HUB_OFFLINE", "HF_HOME=/gate-cache/huggingface"} <= set(command)
    assert not {"HF_HOME", "LD_LIBRARY_PATH"} & set(command)
    shown = plan(space, **shell).stdout
    assert "`pass_env` passes HF_HUB_OFFLINE." in shown
    assert "unshown" not in shown


def test_a_node_knows_when_it_is_the_only_one(space):
    space.site(clusters={"lab": {"extends": "mi355x"}})
    for nodes in (1, 2):
        space.workload(required_nodes=nodes)
        assert plan(space, "--json").json["plan"]["site"]["single_node"] == (nodes == 1)
