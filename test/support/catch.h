#pragma once

// Catch2 version 2 or 3.
#if __has_include(<catch2/catch.hpp>)
#include <catch2/catch.hpp>
#define GRAVEN_CONTAINS Catch::Matchers::Contains
#else
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#define GRAVEN_CONTAINS Catch::Matchers::ContainsSubstring
#endif

// The expression throws, and the message holds this text.
#define CHECK_REFUSED(expression, text) CHECK_THROWS_WITH(expression, GRAVEN_CONTAINS(text))
