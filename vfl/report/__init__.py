"""Self-contained HTML pages about a run and about a comparison."""

from vfl.report.comparison import write_comparison_page
from vfl.report.run import write_run_page

__all__ = ["write_comparison_page", "write_run_page"]
