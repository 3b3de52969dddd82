"""The local polytope relaxation: solved by HiGHS as an LP or an ILP, or in the dual by decomposition."""
