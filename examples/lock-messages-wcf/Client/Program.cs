// Calls both operations for each line typed.
using ServiceReference1;

using var service = new LockServiceClient();
Console.Error.WriteLine($"type lines for {service.Endpoint.Address}");
while (Console.ReadLine() is { } line)
{
    var now = DateTime.Now;
    service.SendLockMessage(line, now);
    service.SendToOutputWindow(line, now);
}
