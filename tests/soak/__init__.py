"""Many Runs through two guards while everything breaks: `python -m tests.soak`. Linux only.

    Cells -> proxy -> guard -+
    Cells -> proxy -> guard -+-> proxy -> stub (as mindD on Postgres)
    Cells -> one local file

`soak.py` ties it together. Drones write what they were told to a ledger, and the checks believe
nothing else.
"""
