/* loopback ADDRESS PORT UID: connects to itself over TCP as that user, and prints its own port. */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

union address {
	struct sockaddr any;
	struct sockaddr_in four;
	struct sockaddr_in6 six; /* its port lies where the other's does */
};

int main(int count, char **words)
{
	union address to = { .six = { 0 } }, own = to;
	socklen_t size = sizeof(own);

	if (count == 4 && inet_pton(AF_INET, words[1], &to.four.sin_addr))
		to.any.sa_family = AF_INET;
	else if (count == 4 && inet_pton(AF_INET6, words[1], &to.six.sin6_addr))
		to.any.sa_family = AF_INET6;
	else
		errx(2, "usage: loopback ADDRESS PORT UID");
	to.four.sin_port = htons(atoi(words[2]));

	int server = socket(to.any.sa_family, SOCK_STREAM, 0);
	int client = socket(to.any.sa_family, SOCK_STREAM, 0);

	if (server < 0 || client < 0 || bind(server, &to.any, sizeof(to)) || listen(server, 1) ||
	    setuid(atoi(words[3])) || connect(client, &to.any, sizeof(to)) ||
	    getsockname(client, &own.any, &size))
		err(1, "%s", words[1]);
	printf("%d\n", ntohs(own.four.sin_port));
	return 0;
}
