"""Journals: checkpoints and a transcript, committed together. Any scope can hold any number.

One kv record, the head, is a journal's commit point. These invariants keep the promises:

1. The head changes only by compare-and-swap from version 1 or above. It has no TTL, is never
   deleted, and its key is random, so no version of it can ever recur.
2. Whatever a head refers to was stored first, under a key that is never used for other bytes.
3. Only what is known to be committed is shipped, so even a replaced writer ships only truth.
4. A head drops from its outbox only what the server has acknowledged elsewhere.
5. A writer that does not know how its last head write ended writes no more heads.

Timelines for the races that these leave open are beside the code that closes them: groups in
`tenure.py`, packs in `shipper.py`, and the fence around named journals in `attempt.py`.
"""
