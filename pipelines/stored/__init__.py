"""What uncap keeps on disk: stores, banks, run folders and bundles."""
