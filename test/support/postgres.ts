import { inject } from 'vitest';
import { createDatabase } from './postgres-server.mjs';

const url = inject('postgres');

/** For `describe.skipIf`. The set-up has already said why. */
export const noPostgres = !url;

/** The URL of an empty database on the run's shared server. */
export const freshDatabase = () => createDatabase(url);
