"""The stories, at a size for CI. Each checks its own outcome."""

import stories
from lab import LabTest


class Stories(LabTest):
    def test_rows_cross_once_and_in_order_while_everything_is_killed(self) -> None:
        stories.kills(self.lab, rows=30_000, count=6, seed=1)

    def test_three_hubs_lose_nothing_to_a_failover_and_a_lost_disk(self) -> None:
        stories.hubs(self.lab, shop_count=6, each=500)
