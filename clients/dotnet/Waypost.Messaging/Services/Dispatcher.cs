using Waypost.Messaging;

namespace Waypost.ServiceModel;

/// <summary>Turns the messages of one endpoint into calls of its contract's operations.</summary>
internal sealed class Dispatcher(Service service, Contract contract, Endpoint endpoint)
{
    private readonly PlainMessages? _plain = PlainMessages.Of(contract, endpoint);

    /// <summary>A worker that could only wait for its turn would hold calls that another host might handle.</summary>
    public int Workers => service.RunsOneAtATime ? 1 : Math.Max(1, endpoint.Concurrency);

    public async Task HandleAsync(OperationContext context, CancellationToken stop)
    {
        var (operation, values) = Read(context.Message);
        using (Tracing.Resume(operation.Name, context.Message.Delivery.Headers))
        {
            await service.InvokeAsync(operation, values, context, stop).ConfigureAwait(false);
        }
    }

    private (Operation Operation, object?[] Values) Read(Message message)
    {
        if (_plain?.Reads(message) == true)
        {
            return _plain.Read(message);
        }

        var delivery = message.Delivery;
        if (delivery.ContentType?.Split(';')[0].Trim().Equals(JsonMessageFormatter.MediaType, StringComparison.OrdinalIgnoreCase) == false)
        {
            throw new PoisonException($"the call is {delivery.ContentType}, and this host reads JSON");
        }

        var operation = contract.Find(delivery.Label ?? "");
        return (operation, operation.Read(delivery.Body ?? []));
    }
}
