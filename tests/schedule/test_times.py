"""Cron lines, as they are rewritten for each scheduler."""

import re
from datetime import datetime
from itertools import islice, product

import pytest
from cronsim import CronSim

from gate.config.schedule import cron_line
from gate.core.errors import InputError
from gate.schedule.times import cron_times, portable_times


@pytest.mark.parametrize(
    ("typed", "exported"),
    [
        ("0 1 * * mon-fri", "0 1 * * 1-5"),
        ("0 1 * JAN,jul sat,sun", "0 1 * 1,7 0,6"),
        ("*/1 */1 */1 */1 */1", "* * * * *"),
        ("0 1 * * 0-6/2", "0 1 * * 0,2,4,6"),
        ("0 1 * * 5-7", "0 1 * * 0,5-6"),
        ("5-50/20,7 3/10 2-9/3 */5 *", "5,7,25,45 3,13,23 2,5,8 1,6,11 *"),
        ("0 1 1,15 * fri", "0 1 1,15 * 5"),
        ("0 1 */1 * fri", "0 1 * * 5"),
        ("0 1 1-31 * fri", "0 1 * * *"),
        ("0 1 13 * 1-7", "0 1 * * *"),
        ("0 1 30 feb mon", "0 1 * 2 1"),
        ("@midnight", "0 0 * * *"),
        ("@Yearly", "0 0 1 1 *"),
    ],
)
def test_a_line_becomes_numbers(typed, exported):
    assert portable_times(cron_line(typed), "scrontab") == exported


def starts(line):
    return list(islice(CronSim(line, datetime(2027, 1, 1)), 40))


def test_a_rewritten_line_is_due_at_the_same_times():
    days = ("*", "*/1", "1-31", "31", "2-20/6")
    weekdays = ("*", "*/1", "0-6", "7", "mon-fri/2", "1,*")
    for day, weekday in product(days, weekdays):
        line = f"30 1 {day} feb-dec/3 {weekday}"
        portable = portable_times(line, "scrontab")
        assert re.fullmatch(r"((\*|[-,\d]+) ){5}", f"{portable} ")
        assert starts(portable) == starts(cron_times(line)) == starts(line), line


@pytest.mark.parametrize("line", ["0 1 */2 * 1", "0 1 1-7 * */7"])
def test_only_cron_can_require_both_day_and_weekday(line):
    assert cron_times(line) == line
    with pytest.raises(InputError, match="match together, which scrontab cannot say"):
        portable_times(line, "scrontab")


def test_an_unknown_word_is_answered_with_the_known_ones():
    with pytest.raises(ValueError, match="@daily"):
        cron_line("@reboot")
