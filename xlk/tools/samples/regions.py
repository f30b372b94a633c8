"""Rows for the layers that sample or slide over volumes and regions."""
