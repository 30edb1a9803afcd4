from netsum.engines.racks import in_group, in_rack

RACKS = (0, 1, 1, 0, 2, 1)


def test_a_racks_bitmap_counts_its_own_ranks_in_order():
    assert in_group(RACKS, 1, 0b101) == 1 << 1 | 1 << 5
    assert in_rack(RACKS, 1 << 1 | 1 << 5) == (1, 0b101)


def test_blame_over_several_racks_keeps_the_lowest_ranks_rack():
    assert in_rack(RACKS, 1 << 3 | 1 << 4) == (0, 0b10)
