"""Serves sessions from any number of workers, with nothing between them but the database."""

from turnfold.service.client import Service, SessionSetAside
from turnfold.service.listing import Page, SessionInfo
from turnfold.service.opening import open_service
from turnfold.service.tickets import Ticket
from turnfold.service.watching import Watch

__all__ = ["Page", "Service", "SessionInfo", "SessionSetAside", "Ticket", "Watch", "open_service"]
