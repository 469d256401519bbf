# Guards an irreversible side effect: no migration runs without a backup from the last hour.
# To use it: snaffle practices adopt examples/practices/backup-before-migrating.yaml
version: 1
kind: check
text: A migration cannot be undone. First dump the database to backups/ and make sure that the dump is not empty.
before:
  - Bash(make migrate *)
  - Bash(*alembic upgrade *)
  - Bash(*manage.py migrate *)
run: find backups -type f -size +0 -mmin -60 | grep .
