"""The report's arithmetic, on made-up samples."""

import unittest

from report import ANY, FAR, MOVED, NEAR, distance, lines
from rows import MEASURES, ROWS, Row

LATENCY = Row("send_lat_8", "ucx_tag_lat_8", "<=", 1.5)


def verdicts(row, samples):
    return [(cores, ratio, word) for _, cores, *_, ratio, _, word in lines([row], samples)]


class ReportTest(unittest.TestCase):
    def test_a_sample_is_near_or_far_only_if_both_readings_agree(self):
        readings = (0.07, 0.08), (0.28, 0.3), (0.07, 0.28), (0.28, 0.07)
        self.assertEqual([distance(*pair, 0.15) for pair in readings], [NEAR, FAR, MOVED, MOVED])

    def test_medians_are_compared_at_the_same_distance(self):
        samples = {("send_lat_8", NEAR): [0.4, 0.4, 9], ("ucx_tag_lat_8", NEAR): [0.2],
                   ("send_lat_8", FAR): [0.6], ("ucx_tag_lat_8", FAR): [0.6],
                   ("send_lat_8", MOVED): [0.01]}
        self.assertEqual(verdicts(LATENCY, samples),
                         [(NEAR, "2.00", "MISSED"), (FAR, "1.00", "holds")])

    def test_unlike_samples_give_no_verdict(self):
        samples = {("send_lat_8", NEAR): [0.2], ("ucx_tag_lat_8", FAR): [0.6]}
        self.assertEqual(verdicts(LATENCY, samples), [(NEAR, "-", "not compared")])
        self.assertEqual(verdicts(LATENCY, {}), [("-", "-", "not compared")])

    def test_a_row_without_a_reference_is_judged_by_its_own_value(self):
        samples = {("idle_memory", ANY): [9]}
        self.assertEqual(verdicts(Row("idle_memory", None, "<=", 8), samples),
                         [(ANY, "", "MISSED")])

    def test_each_row_compares_one_unit(self):
        for row in ROWS:
            self.assertEqual(MEASURES[row.name].unit, MEASURES[row.reference or row.name].unit)
