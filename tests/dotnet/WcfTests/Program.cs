// The tests of Waypost.Wcf, for Mono. Arguments choose tests by name.
using Tests;

if (args.FirstOrDefault() == OutboxTests.RoleOption)
{
    OutboxTests.RunRole(args[1]);
    return 0;
}

return Runner.Run(args);
