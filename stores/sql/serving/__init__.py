"""The index and the mailbox, in SQL that both databases speak, and each database's signals."""
