"""A task in a script that an English encoder cannot read: what does this Thai name stand for?

    pip install babel
    python experiments/thai_names.py thai-names.csv

The names are those of the Unicode CLDR, as the library Babel ships them.
"""

import sys

import pandas as pd
from babel import Locale

thai = Locale("th")
names = {
    "city": [zone["city"] for zone in thai.time_zones.values() if "city" in zone],
    "country": thai.territories.values(),
    "currency": thai.currencies.values(),
    "language": thai.languages.values(),
    "script": thai.scripts.values(),
}
rows = pd.DataFrame([{"text": name, "label": kind} for kind in names for name in names[kind]])
rows.drop_duplicates("text", keep=False).to_csv(sys.argv[1], index=False)  # some name two things
