"""A Run's journal: its checkpoints and its transcript, committed together.

One kv record, the head, is the commit point. These invariants keep the promises:

1. The head changes only by compare-and-swap from version 1 or above. It has no TTL, is never
   deleted, and its key is random, so no version of it can ever recur.
2. Whatever a head refers to was stored first, under a key that is never used for other bytes.
3. Only what is known to be committed is shipped, so even a replaced writer ships only truth.
4. A head drops from its outbox only what the server has acknowledged elsewhere.
5. A writer that does not know how its last head write ended writes no more heads.
"""
