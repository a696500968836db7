from affinfer.display.summary import Summary


def test_a_p_value_is_not_parted_from_its_name():
    for length in range(55, 80):
        lines = str(Summary("", (("Test", "x" * length + "; p = 0.01"),))).splitlines()
        assert lines[-1].endswith(" p = 0.01")
