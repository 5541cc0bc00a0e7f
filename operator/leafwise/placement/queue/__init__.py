"""The waiting gangs: their order, backfill, holds and start estimates."""
