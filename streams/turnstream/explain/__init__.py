"""Why a turn's figures are what they are."""
