-- Runs once, when the volume is new. The image itself makes the database "longhaul".
CREATE DATABASE temporal;
CREATE DATABASE temporal_visibility;
