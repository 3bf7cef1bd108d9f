"""The rounds that a door goes through."""

from campaign.rounds.backlog import backlog
from campaign.rounds.storm import storm
from campaign.rounds.sweep import late_replies, sweep
from campaign.rounds.upgrade import upgrade

__all__ = ["backlog", "late_replies", "storm", "sweep", "upgrade"]
