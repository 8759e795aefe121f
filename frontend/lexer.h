// Clean text to tokens. Line ends are only white space, but a token knows whether it starts its line.
#pragma once

#include "frontend/diagnostic.h"

enum { MAX_NAME_LENGTH = 128 };

typedef enum { TOKEN_END, TOKEN_NAME, TOKEN_INTEGER, TOKEN_REAL, TOKEN_SYMBOL, TOKEN_INVALID } TokenKind;

typedef struct {
  TokenKind kind;
  SourcePlace place;
  const char *start;
  int length;
  bool starts_line;
  int64_t integer;
  double real;
  const char *problem; // of an invalid token
} Token;

typedef struct {
  const char *at;
  SourcePlace place;
} Lexer;

Token lexer_next(Lexer *lexer);
bool token_is(Token token, const char *spelling);
