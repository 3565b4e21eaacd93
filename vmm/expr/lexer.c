#include "vmm/expr/lexer.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define QUOTED_LENGTH 120

struct lexer {
	const char *text;
	const char *at;
	char *texts; /* where the next token's text goes */
};

static bool continues_character(char byte)
{
	return (byte & 0xc0) == 0x80;
}

int syntax_error(enum error_kind kind, const char *text, size_t offset, const char *format, ...)
{
	size_t length = strlen(text), column = 1;
	size_t from = length > QUOTED_LENGTH && offset > QUOTED_LENGTH / 2 ?
			      offset - QUOTED_LENGTH / 2 :
			      0;
	size_t to = MIN(length, from + QUOTED_LENGTH);
	char message[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	for (size_t i = 0; i < offset; i++)
		column += !continues_character(text[i]);
	while (from && continues_character(text[from]))
		from--;
	while (to > from && continues_character(text[to]))
		to--;
	return error_of(kind, "'%s%.*s%s', column %zu: %s", from ? "..." : "", (int)(to - from),
			text + from, to < length ? "..." : "", column, message);
}

#define refuse(lexer, where, ...) \
	syntax_error(ERROR_USAGE, (lexer)->text, (where) - (lexer)->text, __VA_ARGS__)

static bool is_name_character(char character)
{
	return isalnum((unsigned char)character) || character == '_';
}

/* 16 for what is no digit in any base. */
static unsigned int digit_value(char character)
{
	if (!isxdigit((unsigned char)character))
		return 16;
	return character <= '9' ? character - '0' : (character | 0x20) - 'a' + 10;
}

static const char *read_word(struct lexer *lexer)
{
	const char *word = lexer->texts;

	while (is_name_character(*lexer->at))
		*lexer->texts++ = *lexer->at++;
	*lexer->texts++ = '\0';
	return word;
}

/* False if they do not fit 64 bits. */
static bool read_digits(const char **at, unsigned int base, uint64_t *out)
{
	bool fits = true;

	for (*out = 0; digit_value(**at) < base; ++*at) {
		fits &= !__builtin_mul_overflow(*out, base, out);
		fits &= !__builtin_add_overflow(*out, digit_value(**at), out);
	}
	return fits;
}

/* The nanoseconds of the unit that `text` starts with, or 0. */
static uint64_t time_unit(const char *text, size_t *length)
{
	static const struct {
		const char *name;
		uint64_t ns;
	} units[] = {
		{ "ns", 1 },
		{ "us", NS_PER_US },
		{ "\xc2\xb5s", NS_PER_US },
		{ "ms", NS_PER_MS },
		{ "s", NS_PER_SECOND },
		{ "m", 60 * NS_PER_SECOND },
		{ "min", 60 * NS_PER_SECOND },
		{ "h", 3600 * NS_PER_SECOND },
	};

	for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
		*length = strlen(units[i].name);
		if (!strncmp(text, units[i].name, *length) && !is_name_character(text[*length]))
			return units[i].ns;
	}
	return 0;
}

/* 1 if the number here is a time, 0 if it is not, or -1. */
static int read_time(struct lexer *lexer, struct token *token)
{
	const char *at = lexer->at;
	uint64_t whole, fraction = 0, scale = 1;
	bool fits = read_digits(&at, 10, &whole), has_point = *at == '.';
	size_t length;

	for (at += has_point; isdigit((unsigned char)*at); at++) {
		if (scale > UINT64_MAX / 10)
			return refuse(lexer, at, "too many decimal places");
		fraction = fraction * 10 + digit_value(*at);
		scale *= 10;
	}

	uint64_t unit = time_unit(at, &length);

	if (!unit && has_point)
		return refuse(lexer, lexer->at, "only a time can have a fraction, as in 1.5ms");
	if (!unit)
		return 0;

	unsigned __int128 part = (unsigned __int128)fraction * unit;
	unsigned __int128 ns = (unsigned __int128)whole * unit + part / scale;

	if (!fits || ns > INT64_MAX)
		return refuse(lexer, lexer->at, "this time does not fit 63 bits of nanoseconds");
	if (part % scale)
		return refuse(lexer, lexer->at, "this time is not a whole number of nanoseconds");
	token->number = (uint64_t)ns;
	token->size = 8;
	token->is_signed = true;
	lexer->at = at + length;
	return 1;
}

static unsigned int read_base(struct lexer *lexer)
{
	if (lexer->at[0] != '0')
		return 10;

	int letter = tolower((unsigned char)lexer->at[1]);
	unsigned int base = letter == 'x' ? 16 : letter == 'b' ? 2 : 0;

	if (!base || digit_value(lexer->at[2]) >= base)
		return 8;
	lexer->at += 2;
	return base;
}

/* C11 6.4.4.1: the first type that holds it, where a decimal is unsigned only by its suffix. */
static int read_suffix(struct lexer *lexer, struct token *token, bool decimal)
{
	static const char *const suffixes[] = { "", "u", "l", "ll", "ul", "ull", "lu", "llu" };
	const char *start = lexer->at, *suffix = read_word(lexer);
	bool is_unsigned = strpbrk(suffix, "uU"), is_long = strpbrk(suffix, "lL");
	uint64_t most_in_32_bits = decimal && !is_unsigned ? INT32_MAX : UINT32_MAX;

	token->size = is_long || token->number > most_in_32_bits ? 8 : 4;
	token->is_signed = !is_unsigned && !(token->number >> (token->size * 8 - 1));
	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++)
		if (!strcasecmp(suffix, suffixes[i]))
			return 0;
	if (isdigit((unsigned char)*suffix))
		return refuse(lexer, start,
			      "'%c' is not a digit of this base (a leading 0 means octal)",
			      *suffix);
	return refuse(lexer, start,
		      "a number cannot end in '%.32s': use u, l, or one of ns, us, ms, s, m, h",
		      suffix);
}

static int read_number(struct lexer *lexer, struct token *token)
{
	const char *start = lexer->at;
	int time = read_time(lexer, token);

	token->kind = TOKEN_NUMBER;
	if (time)
		return time < 0 ? -1 : 0;

	unsigned int base = read_base(lexer);

	if (!read_digits(&lexer->at, base, &token->number))
		return refuse(lexer, start, "this number does not fit 64 bits");
	return read_suffix(lexer, token, base == 10);
}

/* Reads what follows a backslash. One that is not C's stays as it is, for a glob's sake. */
static char read_escape(struct lexer *lexer)
{
	static const char letters[] = "abefnrtv\\'\"", bytes[] = "\a\b\033\f\n\r\t\v\\'\"";
	const char *letter = *lexer->at ? strchr(letters, *lexer->at) : NULL;
	bool hex = lexer->at[0] == 'x' && digit_value(lexer->at[1]) < 16;
	unsigned int base = hex ? 16 : 8, byte = 0;

	if (letter) {
		lexer->at++;
		return bytes[letter - letters];
	}
	lexer->at += hex;
	if (digit_value(*lexer->at) >= base)
		return '\\';
	for (int i = 0; i < (hex ? 2 : 3) && digit_value(*lexer->at) < base; i++)
		byte = byte * base + digit_value(*lexer->at++);
	return (char)byte;
}

static int read_string(struct lexer *lexer, struct token *token)
{
	const char *start = lexer->at++;

	token->kind = TOKEN_STRING;
	token->text = lexer->texts;
	while (*lexer->at != *start) {
		if (!*lexer->at)
			return refuse(lexer, start, "this string has no closing %c", *start);

		char byte = *lexer->at++;

		if (byte == '\\')
			byte = read_escape(lexer);
		*lexer->texts++ = byte;
	}
	lexer->at++;
	token->is_character = *start == '\'' && lexer->texts - token->text == 1;
	*lexer->texts++ = '\0';
	token->length = strlen(token->text);
	return 0;
}

static int read_operator(struct lexer *lexer, struct token *token)
{
	/* In the order of their numbers. */
	static const char *const pairs[] = { "->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||" };
	const char *at = lexer->at;

	token->kind = TOKEN_OPERATOR;
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		if (!strncmp(at, pairs[i], 2)) {
			token->symbol = OPERATOR_ARROW + (int)i;
			lexer->at += 2;
			return 0;
		}
	}
	if (*at == '=')
		return refuse(lexer, at,
			      "nothing can be assigned: compare with ==, or match with ~");
	if ((*at == '+' || *at == '-') && at[1] == *at)
		return refuse(lexer, at, "%.2s would change a value, which an expression cannot",
			      at);
	if (!isgraph((unsigned char)*at))
		return refuse(lexer, at, "unexpected byte 0x%02x outside a string", (uint8_t)*at);
	if (!strchr("+-*/%&|^~!<>?:.,()[]", *at))
		return refuse(lexer, at, "unexpected character '%c'", *at);
	token->symbol = (unsigned char)*lexer->at++;
	return 0;
}

static int read_token(struct lexer *lexer, struct token *token)
{
	const char *at = lexer->at;

	if (!*at)
		return 0;
	if (isdigit((unsigned char)at[*at == '.']))
		return read_number(lexer, token);
	if (*at == '"' || *at == '\'')
		return read_string(lexer, token);
	if (!is_name_character(at[*at == '$']))
		return read_operator(lexer, token);
	token->kind = *at == '$' ? TOKEN_BUILTIN : TOKEN_NAME;
	lexer->at += *at == '$';
	token->text = read_word(lexer);
	return 0;
}

int tokens_read(const char *text, struct tokens *out)
{
	/* Each token's text is no longer than its source, plus a NUL. */
	struct lexer lexer = { text, text, allocate(strlen(text) + 1, 2) };
	struct token token;

	out->texts = lexer.texts;
	if (!out->texts)
		return -1;
	do {
		while (isspace((unsigned char)*lexer.at))
			lexer.at++;
		token = (struct token){ .start = lexer.at - text };
		if (read_token(&lexer, &token))
			return -1;
		token.end = lexer.at - text;
		if (vector_push(&out->list, token))
			return -1;
	} while (token.kind != TOKEN_END);
	return 0;
}

void tokens_free(struct tokens *tokens)
{
	free(tokens->list.items);
	free(tokens->texts);
}
