from .analysis import Analysis as Analysis
from .analysis import Context as Context
from .analysis import Measure as Measure
from .analysis import Result as Result
from .analysis import Scope as Scope
from .report.sheets import tables as tables
from .work.unit import Unit as Unit
