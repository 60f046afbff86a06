"""The page template and plot style of report.html."""

from megabase.report.page import Page, Plot, Table, write_page, write_report

__all__ = ["Page", "Plot", "Table", "write_page", "write_report"]
