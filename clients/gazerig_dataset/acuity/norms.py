"""Teller card norms by corrected age, after Salomão and Ventura (1995), IOVS 36:657.

The figures are from the Gilmore lab's transcription. Their band holds 90% of children with 95% confidence.
"""

from typing import NamedTuple

import numpy as np

from gazerig_protocol.messages.acuity import Child

NAME = "Salomão & Ventura (1995)"
#: Months, the mean and the lower limit, in cycles per degree.
BINOCULAR = np.array(
    [
        (0.5, 2, 3, 4, 6, 8, 10, 12, 18, 24, 30, 36),
        (0.66, 2.02, 3.89, 5.48, 7.44, 9.81, 11.59, 11.08, 12.39, 14.64, 17.24, 17.82),
        (0.27, 0.23, 1.59, 2.14, 3.38, 5.10, 6.05, 4.13, 5.10, 6.20, 8.61, 7.12),
    ]
)
MONOCULAR = np.array(
    [
        (2, 3, 4, 6, 8, 10, 12, 18, 24, 30, 36),
        (2.31, 3.09, 4.15, 7.18, 8.31, 10.88, 9.82, 9.95, 12.31, 14.12, 14.98),
        (0.42, 1.18, 1.57, 2.78, 4.31, 4.26, 4.00, 5.21, 4.03, 7.09, 5.86),
    ]
)


class Norm(NamedTuple):
    mean_cpd: float  #: Of the nearest age, beyond the table.
    lower_cpd: float | None  #: None beyond the table.


def norm_for(child: Child) -> Norm:
    months, *cpds = BINOCULAR if child.eye == "both" else MONOCULAR
    mean, lower = (2 ** float(np.interp(child.corrected_months, months, np.log2(row))) for row in cpds)
    return Norm(mean, lower if months[0] <= child.corrected_months <= months[-1] else None)
