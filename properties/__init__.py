"""Property-based verification, for turnfold and for code built on it. Needs `turnfold[properties]`.

The laws of repair are in `repair_laws`, and the contract for stores is in `store_contract`.
"""

from turnfold.properties.histories import corrupted_histories, sound_histories
from turnfold.properties.laws import LOG_LAWS
from turnfold.properties.machine import SessionMachine
from turnfold.properties.simulation.effects import happens_once
from turnfold.properties.simulation.programs import program_schedules, simulate_program
from turnfold.properties.simulation.runner import simulate
from turnfold.properties.simulation.schedules import (
    Chore,
    Crash,
    CrashAfterTool,
    Idle,
    Resume,
    Schedule,
    Send,
    StoreFailure,
    fault_schedules,
)
from turnfold.properties.translation_laws import TRANSLATION_LAWS
from turnfold.properties.validity import violations
from turnfold.properties.walks import any_events, logs

__all__ = [
    "LOG_LAWS",
    "TRANSLATION_LAWS",
    "Chore",
    "Crash",
    "CrashAfterTool",
    "Idle",
    "Resume",
    "Schedule",
    "Send",
    "SessionMachine",
    "StoreFailure",
    "any_events",
    "corrupted_histories",
    "fault_schedules",
    "happens_once",
    "logs",
    "program_schedules",
    "simulate",
    "simulate_program",
    "sound_histories",
    "violations",
]
