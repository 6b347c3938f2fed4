"""Generated packages of every format import this path."""

from .tools.doctor import main as main
